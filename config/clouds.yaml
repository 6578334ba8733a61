# Four providers, any one of which may be lost.
# Each REPLACE-ME is a secret. To keep it out of this file, write ${A_VARIABLE} instead,
# or add _file to its key and name a file: `secret_key_file: b2.secret`.

backends:
  aws:
    url: s3://my-bucket/vault
    region: eu-central-1
    profile: default              # from ~/.aws/credentials
  b2:
    url: s3://my-other-bucket/vault
    endpoint: https://s3.eu-central-003.backblazeb2.com
    region: eu-central-003
    access_key: REPLACE-ME
    secret_key: REPLACE-ME
  nextcloud:
    url: https://cloud.example.org/remote.php/dav/files/me/vault
    user: me
    password: REPLACE-ME
    upload_limit: 2MiB/s
  azure:
    url: azure://myaccount/mycontainer/vault
    sas: REPLACE-ME

key:
  passphrase: ask

disk_cache: 2GiB
