subdir('bench')

cli = declare_dependency(
  dependencies: config,
  link_with: static_library(
    'cli',
    files(
      'backend.cc',
      'background.cc',
      'bench.cc',
      'check_config.cc',
      'cost.cc',
      'explain.cc',
      'export.cc',
      'init.cc',
      'key.cc',
      'mount.cc',
      'mounts.cc',
      'recover.cc',
      'serve.cc',
      'snapshot.cc',
      'status.cc',
      'sync.cc',
      'target.cc',
      'unmount.cc',
      'verbs.cc',
    ),
    dependencies: [control, fuse, scheme_bench, serve],
  ),
)
