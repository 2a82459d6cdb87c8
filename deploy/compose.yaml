# The paper's three tiers, with demo data: a centre, two city relays and four sources.
#
#     docker compose up --detach
#     docker compose exec centre myrmex submit groups --out /tmp/result
#
# The services that end by themselves do what people do in a real cluster: make the key, hand out
# tokens and ingest. No port is published.

x-myrmex: &myrmex
  image: ${MYRMEX_IMAGE:-myrmex}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-finished: &finished
  condition: service_completed_successfully

x-invite: &invite
  <<: *myrmex
  network_mode: service:centre
  environment: { MYRMEX_DATA: /centre }
  volumes: ["centre:/centre", "tokens:/data"]

x-member: &member
  <<: *myrmex
  restart: unless-stopped
  healthcheck:
    test: [CMD, myrmex-node, status, --check]
    interval: 10s

services:
  centre:
    <<: *myrmex
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: myrmex serve --advertise centre
    restart: unless-stopped
    healthcheck:
      test: [CMD, myrmex, health]
      interval: 2s
      retries: 30
    volumes: ["centre:/data"]
    networks: [province]

  keygen:
    <<: *myrmex
    command: myrmex-node keygen /data/pseudonym.key --if-missing
    volumes: ["key:/data"]
    network_mode: none

  demo-data:
    <<: *myrmex
    command: myrmex demo --out /data
    volumes: ["demo:/data"]
    network_mode: none

  invite-relays:
    <<: *invite
    command: myrmex invite ashford brill --role relay --save /data --if-missing
    depends_on: { centre: { condition: service_healthy } }

  ashford:
    <<: *member
    command: myrmex-node serve --join-file /tokens/ashford --advertise ashford
    volumes: ["ashford:/data", "tokens:/tokens:ro"]
    networks: [province, ashford]
    depends_on: { invite-relays: *finished }

  invite-ashford:
    <<: *invite
    command: myrmex invite ashford-police ashford-tolls --via ashford --save /data --if-missing
    depends_on: { invite-relays: *finished }

  ingest-ashford-police:
    <<: *myrmex
    command: myrmex-node ingest --data /data /demo/sites/ashford-police
    volumes: ["ashford-police:/data", "demo:/demo:ro"]
    network_mode: none
    depends_on: { demo-data: *finished }

  ashford-police:
    <<: *member
    command: myrmex-node serve --join-file /tokens/ashford-police --pseudonym-key /key/pseudonym.key
    volumes: ["ashford-police:/data", "tokens:/tokens:ro", "key:/key:ro"]
    networks: [ashford]
    depends_on: { keygen: *finished, invite-ashford: *finished, ingest-ashford-police: *finished }

  ingest-ashford-tolls:
    <<: *myrmex
    command: myrmex-node ingest --data /data /demo/sites/ashford-tolls
    volumes: ["ashford-tolls:/data", "demo:/demo:ro"]
    network_mode: none
    depends_on: { demo-data: *finished }

  ashford-tolls:
    <<: *member
    command: myrmex-node serve --join-file /tokens/ashford-tolls --pseudonym-key /key/pseudonym.key
    volumes: ["ashford-tolls:/data", "tokens:/tokens:ro", "key:/key:ro"]
    networks: [ashford]
    depends_on: { keygen: *finished, invite-ashford: *finished, ingest-ashford-tolls: *finished }

  brill:
    <<: *member
    command: myrmex-node serve --join-file /tokens/brill --advertise brill
    volumes: ["brill:/data", "tokens:/tokens:ro"]
    networks: [province, brill]
    depends_on: { invite-relays: *finished }

  invite-brill:
    <<: *invite
    command: myrmex invite brill-police brill-tolls --via brill --save /data --if-missing
    depends_on: { invite-relays: *finished }

  ingest-brill-police:
    <<: *myrmex
    command: myrmex-node ingest --data /data /demo/sites/brill-police
    volumes: ["brill-police:/data", "demo:/demo:ro"]
    network_mode: none
    depends_on: { demo-data: *finished }

  brill-police:
    <<: *member
    command: myrmex-node serve --join-file /tokens/brill-police --pseudonym-key /key/pseudonym.key
    volumes: ["brill-police:/data", "tokens:/tokens:ro", "key:/key:ro"]
    networks: [brill]
    depends_on: { keygen: *finished, invite-brill: *finished, ingest-brill-police: *finished }

  ingest-brill-tolls:
    <<: *myrmex
    command: myrmex-node ingest --data /data /demo/sites/brill-tolls
    volumes: ["brill-tolls:/data", "demo:/demo:ro"]
    network_mode: none
    depends_on: { demo-data: *finished }

  brill-tolls:
    <<: *member
    command: myrmex-node serve --join-file /tokens/brill-tolls --pseudonym-key /key/pseudonym.key
    volumes: ["brill-tolls:/data", "tokens:/tokens:ro", "key:/key:ro"]
    networks: [brill]
    depends_on: { keygen: *finished, invite-brill: *finished, ingest-brill-tolls: *finished }

networks:
  province: { internal: true }
  ashford: { internal: true }
  brill: { internal: true }

volumes:
  centre:
  key:
  demo:
  tokens:
  ashford:
  ashford-police:
  ashford-tolls:
  brill:
  brill-police:
  brill-tolls:
