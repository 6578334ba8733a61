test('base', executable('base_test', 'base_test.cc', dependencies: [base, testing]))
test('crypto', executable('crypto_test', 'crypto_test.cc', dependencies: [crypto, testing]))
test(
  'scheme',
  executable(
    'scheme_test',
    files('construction_test.cc', 'row_codec_test.cc'),
    cpp_args: '-DSTREWFS_FORMAT_DIGESTS="@0@"'.format(
      meson.current_source_dir() / 'format_digests.txt',
    ),
    dependencies: [scheme, liberasurecode, testing],
  ),
  timeout: 120,
)
