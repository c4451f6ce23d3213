# The token comes from a file .env beside this one; docs/deployment.md has the line that makes it.
# On the CPU, on port 8470:              docker compose up
# On a GPU, on port 8471:                docker compose --profile gpu up trainer-gpu
# Replicas behind nginx, on port 8480:   docker compose --profile replicas up balancer

x-environment: &environment
  GRAPHTAP_TOKEN: ${GRAPHTAP_TOKEN:?put GRAPHTAP_TOKEN in .env, as docs/deployment.md shows}

x-gpu: &gpu
  profiles: [gpu]
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

services:
  # Shared-memory replies need one user and one process namespace. A namespace ends with its first
  # process, so that is neither the server nor the trainer.
  processes:
    build: { context: ., target: base }
    command: [sleep, infinity]
    user: "1000"
    init: true
    network_mode: none
    restart: unless-stopped

  server: &server
    build: { context: ., target: cpu }
    command: [graphtap, serve]
    user: "1000"
    pid: service:processes
    environment: *environment
    ports: ["127.0.0.1:8470:8470"]
    volumes: [graphs:/data]
    restart: unless-stopped

  load: &load
    build: { context: ., target: worker }
    command: [graphtap, generate, communities]
    environment: { <<: *environment, GRAPHTAP_URL: "http://server:8470" }
    depends_on: { server: { condition: service_healthy } }

  trainer: &trainer
    build: { context: ., target: worker }
    command:
      [torchrun, --nproc-per-node=2, --master-addr=127.0.0.1, -m, graphtap, train, communities,
       --epochs=2, --checkpoint=/checkpoints/communities.pt, --embeddings=h]
    user: "1000"
    pid: service:processes
    restart: on-failure:5 # From its checkpoint, if the server stays away past the retries.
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
    ports: ["127.0.0.1:8471:8470"]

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
    environment: { <<: *environment, GRAPHTAP_URL: "http://server-gpu:8470" }
    depends_on: { load-gpu: { condition: service_completed_successfully } }

volumes:
  graphs:
  checkpoints:
