test(
  'stripe',
  executable(
    'stripe_test',
    files('read_test.cc', 'rig.cc', 'space_plan_test.cc', 'uplink_test.cc', 'upload_test.cc'),
    dependencies: [stripe, support, testing],
  ),
  timeout: 120,
)
