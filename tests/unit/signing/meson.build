test(
  'signing',
  executable(
    'signing_test',
    files('../store/rig.cc', 'signed_log_test.cc', 'signed_shares_test.cc'),
    dependencies: [volume, store, support, testing, dependency('libcrypto')],
  ),
)

# For tests/mount/test_signing.py.
executable('forge', 'forge.cc', dependencies: daemon)
