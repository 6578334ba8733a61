test(
  'stripe',
  executable(
    'stripe_test',
    files('read_test.cc', 'rig.cc', 'upload_test.cc'),
    dependencies: [stripe, support, testing],
  ),
  timeout: 120,
)
