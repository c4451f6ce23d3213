# Targets: cpu (the default) and cuda run the server; worker runs trainers; ray, shards.
FROM python:3.12-slim AS base
RUN useradd --create-home --uid 1000 graphtap && install -d -o graphtap /data /checkpoints
ENV PATH=/opt/graphtap/bin:$PATH

FROM base AS build
RUN python -m venv /opt/graphtap
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY clients clients
COPY kernels kernels
RUN pip install --no-cache-dir .

FROM build AS build-cuda
RUN pip install --no-cache-dir ".[cuda13]"

FROM build AS build-worker
RUN pip install --no-cache-dir ".[torch]"

FROM build AS build-ray
RUN pip install --no-cache-dir ".[ray]" "ray[default]"

FROM base AS worker
COPY --from=build-worker /opt/graphtap /opt/graphtap
USER graphtap
CMD ["graphtap", "train", "--help"]

# KubeRay's probes call wget, and it may start Ray from a login shell, which resets PATH.
FROM base AS ray
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -r /var/lib/apt/lists
COPY --from=build-ray /opt/graphtap /opt/graphtap
RUN ln -s /opt/graphtap/bin/ray /usr/local/bin/
ENV GRAPHTAP_HOST=0.0.0.0 GRAPHTAP_DATA_DIR=/data
USER graphtap

FROM base AS server
ENV GRAPHTAP_HOST=0.0.0.0 GRAPHTAP_DATA_DIR=/data
USER graphtap
EXPOSE 8470
HEALTHCHECK --interval=5s --start-period=300s CMD ["python", "-m", "graphtap_server.health"]
CMD ["graphtap", "serve"]

# CUDA kernels need the card, so they compile at the first start.
FROM server AS cuda
COPY --from=build-cuda /opt/graphtap /opt/graphtap
ENV GRAPHTAP_DEVICE=cuda

# Numba's cache is for the processor that built the image; another kind compiles at its first start.
FROM server AS cpu
COPY --from=build /opt/graphtap /opt/graphtap
RUN python -c "import graphtap, time; c = graphtap.local(); [time.sleep(1) for _ in iter(lambda: c.status().warm, True)]"
