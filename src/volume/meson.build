volume = declare_dependency(
  dependencies: catalog,
  link_with: static_library(
    'volume',
    files(
      'ballast.cc',
      'commit.cc',
      'create.cc',
      'head.cc',
      'keyring.cc',
      'lease.cc',
      'log_upkeep.cc',
      'log_writer.cc',
      'marker.cc',
      'names.cc',
      'replicas.cc',
      'reshare.cc',
      'runs.cc',
      'segment.cc',
      'volume.cc',
    ),
    dependencies: [catalog, dependency('libzstd')],
  ),
)
