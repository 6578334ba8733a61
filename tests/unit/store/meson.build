test(
  'store',
  executable(
    'store_test',
    files('read_test.cc', 'rig.cc', 'upload_test.cc'),
    dependencies: [store, support, testing],
  ),
  timeout: 120,
)
