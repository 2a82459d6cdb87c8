# Adds the console, for this machine alone.
#
#     docker compose -f compose.yaml -f compose.console.yaml up --detach
#     docker compose exec centre myrmex login

services:
  centre:
    environment:
      MYRMEX_CONSOLE: 0.0.0.0:7480
      MYRMEX_CONSOLE_URL: https://localhost:7480
    ports: ["127.0.0.1:7480:7480"]
    # No port can be published from an internal network.
    networks: [province, office]

networks:
  office:
