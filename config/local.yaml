# The smallest volume: three directories, such as three disks or three mounted clouds.
# Any one may be lost, and no single one can read anything. It takes 1.5 times the bytes.

backends:
  first: /mnt/first/vault
  second: /mnt/second/vault
  third: /mnt/third/vault
