# GRAPHTAP_TOKEN=$(openssl rand -hex 16) docker compose up
# On a GPU:                              docker compose --profile gpu up trainer-gpu
# Replicas behind nginx, on port 8480:   docker compose --profile replicas up balancer

x-environment: &environment
  GRAPHTAP_TOKEN: ${GRAPHTAP_TOKEN:?set GRAPHTAP_TOKEN to a secret of your own}

x-gpu: &gpu
  profiles: [gpu]
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

services:
  server: &server
    build: { context: ., target: cpu }
    command: [graphtap, serve]
    user: "1000"
    environment: *environment
    ports: ["127.0.0.1:8470:8470"]
    volumes: [graphs:/data]
    restart: unless-stopped

  load: &load
    build: { context: ., target: worker }
    command: [graphtap, generate, communities]
    environment: { <<: *environment, GRAPHTAP_URL: "http://server:8470" }
    depends_on: { server: { condition: service_healthy } }

  # Shared-memory replies need the server's user and its process namespace.
  trainer: &trainer
    build: { context: ., target: worker }
    command:
      [torchrun, --nproc-per-node=2, --master-addr=127.0.0.1, -m, graphtap, train, communities,
       --epochs=2, --checkpoint=/checkpoints/communities.pt, --embeddings=h]
    user: "1000"
    pid: service:server
    shm_size: 1gb # For torch's own use between the ranks.
    environment: { <<: *environment, GRAPHTAP_URL: "http://server:8470" }
    volumes: [checkpoints:/checkpoints]
    depends_on: { load: { condition: service_completed_successfully } }

  replica:
    build: { context: ., target: cpu }
    command: [graphtap, serve]
    profiles: [replicas]
    user: "1000"
    environment: *environment
    volumes: [graphs:/data]
    restart: unless-stopped
    deploy: { replicas: 2 }

  balancer:
    image: nginx:1.22
    profiles: [replicas]
    ports: ["127.0.0.1:8480:8480"]
    volumes: ["./examples/nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on: { replica: { condition: service_healthy } }

  server-gpu:
    <<: [*gpu, *server]
    build: { context: ., target: cuda }

  load-gpu:
    <<: *load
    profiles: [gpu]
    environment: { <<: *environment, GRAPHTAP_URL: "http://server-gpu:8470" }
    depends_on: { server-gpu: { condition: service_healthy } }

  trainer-gpu:
    <<: [*gpu, *trainer]
    command:
      [torchrun, --nproc-per-node=gpu, --master-addr=127.0.0.1, -m, graphtap, train, communities,
       --epochs=2, --checkpoint=/checkpoints/communities-gpu.pt, --embeddings=h]
    pid: service:server-gpu
    environment: { <<: *environment, GRAPHTAP_URL: "http://server-gpu:8470" }
    depends_on: { load-gpu: { condition: service_completed_successfully } }

volumes:
  graphs:
  checkpoints:
