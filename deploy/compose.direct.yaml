# The same cluster without relays: the four sources dial the centre.
#
#     docker compose -f compose.yaml -f compose.direct.yaml up --detach

services:
  centre:
    networks: [province, ashford, brill]
  invite-relays:
    command: myrmex health
  invite-ashford:
    command: myrmex invite ashford-police ashford-tolls --save /data --if-missing
  invite-brill:
    command: myrmex invite brill-police brill-tolls --save /data --if-missing
  ashford:
    profiles: [relays]
  brill:
    profiles: [relays]
