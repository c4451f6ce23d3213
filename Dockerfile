FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY clients clients
COPY kernels kernels
RUN python -m venv /opt/graphtap && /opt/graphtap/bin/pip install --no-cache-dir .

FROM python:3.12-slim
RUN useradd --create-home --uid 1000 graphtap && install -d -o graphtap /data
COPY --from=build /opt/graphtap /opt/graphtap
ENV PATH=/opt/graphtap/bin:$PATH GRAPHTAP_HOST=0.0.0.0 GRAPHTAP_DATA_DIR=/data
USER graphtap
EXPOSE 8470
HEALTHCHECK --interval=5s --start-period=120s \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8470/readyz').raise_for_status()"]
CMD ["graphtap", "serve"]
