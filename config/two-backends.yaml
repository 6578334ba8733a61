# A mirror. Either backend alone holds everything, so a passphrase must guard the key.
# It stays readable with one backend gone, but writing takes both.

backends:
  disk: /mnt/disk/vault
  drive: ~/Drive/vault

key:
  passphrase: ask
