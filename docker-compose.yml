name: gradfit

x-gradfit: &gradfit
  build: .
  init: true
  restart: unless-stopped
  volumes: [data:/data]
  depends_on:
    database: {condition: service_healthy}

x-settings: &settings
  GRADFIT_DATABASE_URL: postgresql://gradfit@database/gradfit
  # Apart from the URL, so that it may hold any character.
  PGPASSWORD: ${POSTGRES_PASSWORD:-gradfit}

x-worker: &worker
  <<: *gradfit
  command: [worker]
  environment: *settings
  networks: [private]
  # The image's check asks the API, which a worker does not run.
  healthcheck: {disable: true}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: gradfit
      # Only gradfit's own containers can reach it: no port is published, and the network is closed.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-gradfit}
    networks: [private]
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gradfit]
      interval: 2s
      retries: 30

  api:
    <<: *gradfit
    command: [serve, --no-worker]
    environment:
      <<: *settings
      # Generated, and kept in /data/api-key, if it is not set.
      GRADFIT_API_KEY: ${GRADFIT_API_KEY:-}
      GRADFIT_PREDICT_KEY: ${GRADFIT_PREDICT_KEY:-}
    networks: [default, private]
    ports: ["127.0.0.1:${GRADFIT_PORT:-8000}:8000"]

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args: {TORCH_BUILD: "${TORCH_BUILD:-cu130}"}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

networks:
  private: {internal: true}

volumes:
  data:
  database:
