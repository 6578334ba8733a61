test(
  'config',
  executable(
    'config_test',
    files('machine_test.cc', 'moment_test.cc', 'policy_test.cc', 'reader_test.cc'),
    dependencies: [config, testing],
  ),
  workdir: meson.project_source_root(),
)
