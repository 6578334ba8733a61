share_server = declare_dependency(
  dependencies: meta,
  link_with: static_library(
    'share_server',
    files(
      'assembly.cc',
      'body.cc',
      'container_storage.cc',
      'containers.cc',
      'dav.cc',
      'dedup_store.cc',
      'doorkeeper.cc',
      'formats.cc',
      'http_server.cc',
      'index.cc',
      'rebuild.cc',
    ),
    dependencies: [meta, dependency('libmicrohttpd')],
  ),
)
