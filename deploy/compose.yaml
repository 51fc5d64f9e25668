# What Tollway needs around it, for one machine: `docker compose --file deploy/compose.yaml up`.
# Then run the services with
#   DATABASE_URL=postgresql://tollway:tollway@127.0.0.1/tollway
#   OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318
# and find their traces at http://127.0.0.1:16686. Nothing here is replicated: use it for testnets.
# No container here gets a key. Give a treasury's only to the burner, gas keys to the puller and the
# minter, and an authorizer key only to the puller.
name: tollway

services:
  nats:
    image: nats:2.10-alpine
    command: [--jetstream, --store_dir=/data, --http_port=8222]
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:8222:8222"]
    volumes: ["nats:/data"]
    healthcheck:
      test: [CMD, wget, --spider, -q, "http://127.0.0.1:8222/healthz"]
      interval: 5s
    restart: unless-stopped

  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: tollway
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-tollway}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --username=tollway]
      interval: 5s
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector:0.120.0
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]
    ports: ["127.0.0.1:4318:4318"]
    depends_on: [jaeger]
    restart: unless-stopped

  jaeger:
    image: jaegertracing/all-in-one:1.66.0
    environment:
      COLLECTOR_OTLP_GRPC_HOST_PORT: 0.0.0.0:4317
      MEMORY_MAX_TRACES: "100000"
    ports: ["127.0.0.1:16686:16686"]
    restart: unless-stopped

volumes:
  nats:
  postgres:
