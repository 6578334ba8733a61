subdir('bench')

cli = declare_dependency(
  dependencies: config,
  link_with: static_library(
    'cli',
    files(
      'background.cc',
      'bench.cc',
      'check_config.cc',
      'cost.cc',
      'explain.cc',
      'init.cc',
      'mount.cc',
      'mounts.cc',
      'status.cc',
      'sync.cc',
      'target.cc',
      'unmount.cc',
      'verbs.cc',
    ),
    dependencies: [control, fuse, scheme_bench],
  ),
)
