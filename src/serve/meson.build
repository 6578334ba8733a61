serve = declare_dependency(
  dependencies: catalog,
  link_with: static_library(
    'serve',
    files(
      'assembly.cc',
      'body.cc',
      'containers.cc',
      'dav.cc',
      'depot.cc',
      'doorkeeper.cc',
      'formats.cc',
      'http_server.cc',
      'index.cc',
      'rebuild.cc',
      'shelf.cc',
    ),
    dependencies: [catalog, dependency('libmicrohttpd')],
  ),
)
