test(
  'signing',
  executable(
    'signing_test',
    files('../stripe/rig.cc', 'signed_log_test.cc', 'signed_shares_test.cc'),
    dependencies: [volume, stripe, support, testing, dependency('libcrypto')],
  ),
)

# For tests/mount/test_signing.py.
executable('forge', 'forge.cc', dependencies: daemon)
