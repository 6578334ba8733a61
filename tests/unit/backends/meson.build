test(
  'backends',
  executable(
    'backends_test',
    files('conformance_test.cc', 'directory_test.cc', 'http_test.cc'),
    dependencies: [backends, config, testing],
  ),
  args: '--gtest_filter=-Crowd.*',  # for servers whose listings have pages
)

# For the tests in tests/backends.
executable('backend_call', 'backend_call.cc', dependencies: [backends, config])
