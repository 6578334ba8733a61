test(
  'backends',
  executable(
    'backends_test',
    files('conformance_test.cc', 'directory_test.cc', 'http_test.cc'),
    dependencies: [backends, config, testing],
  ),
)

# For the tests in tests/backends.
executable('backend_call', 'backend_call.cc', dependencies: [backends, config])
