test(
  'coding',
  executable(
    'coding_test',
    files('construction_test.cc', 'row_codec_test.cc'),
    cpp_args: '-DSTREWFS_FORMAT_DIGESTS="@0@"'.format(
      meson.current_source_dir() / 'format_digests.txt',
    ),
    dependencies: [schemes, liberasurecode, testing],
  ),
  timeout: 120,
)
