# One Qdrant node for development, reachable from this machine only:
#
#   docker compose -f examples/compose.yaml up -d
#   AMemStore(url="http://localhost:6333")
#
# The project's tests do not run this file; they use the same version of Qdrant without Docker.
# Before you publish the port more widely, set QDRANT__SERVICE__API_KEY and put TLS in front.
services:
  qdrant:
    image: qdrant/qdrant:v1.19.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:6333:6333"
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes:
      - qdrant-storage:/qdrant/storage

volumes:
  qdrant-storage:
