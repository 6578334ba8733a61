test(
  'share_server',
  executable(
    'share_server_test',
    'dedup_store_test.cc',
    dependencies: [share_server, support, testing],
  ),
  workdir: meson.project_source_root(),
  timeout: 120,
)
