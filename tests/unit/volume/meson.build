test(
  'volume',
  executable(
    'volume_test',
    files('catalog_test.cc', 'create_test.cc', 'log_test.cc'),
    dependencies: [volume, support, testing],
  ),
)
