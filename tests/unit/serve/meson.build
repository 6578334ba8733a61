test(
  'serve',
  executable('serve_test', 'depot_test.cc', dependencies: [serve, support, testing]),
  workdir: meson.project_source_root(),
  timeout: 120,
)
