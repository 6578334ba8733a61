# A share server, for `strewfs serve`: one in front of each cloud. See strewfs-server.yaml(5).

backend: /srv/strewfs/store      # or any backend of a volume's config

users:                           # make each secret with `openssl rand -hex 16`
  anna: {secret: "${ANNA_SECRET}"}
  ben:  {secret: "${BEN_SECRET}"}      # or {secret_file: ben.secret}

# Without these it serves plain HTTP, at 127.0.0.1:8440 alone.
# listen: 0.0.0.0:8440
# tls: {certificate_file: fullchain.pem, key_file: key.pem}
