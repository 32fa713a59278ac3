# What examples/workflows/server-in-job.yml needs of your compose file.
services:
  agent:
    build: .
    ports:
      - 127.0.0.1:8000:8000
    extra_hosts:
      - host.docker.internal:host-gateway # the runner, where the gateway listens
    environment:
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-none} # a fork has no key, and an SDK will not start without one
    healthcheck: # what --wait waits for
      test: [CMD, curl, --fail, http://localhost:8000/health]
      interval: 2s
      retries: 30
