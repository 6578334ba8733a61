cpp.has_header('SimpleIni.h', required: true)

backends = declare_dependency(
  dependencies: crypto,
  link_with: static_library(
    'backends',
    files(
      'aws_settings.cc',
      'azure.cc',
      'directory.cc',
      'directory_io.cc',
      'http/client.cc',
      'http/connection.cc',
      'http/cookie_jar.cc',
      'http/documents.cc',
      'http/protocol.cc',
      'http/refusal.cc',
      'http/reply_reader.cc',
      'http/signatures.cc',
      'http/syntax.cc',
      'listing_allowance.cc',
      'object_name.cc',
      'open.cc',
      'pacer.cc',
      'polled_reader.cc',
      'retry.cc',
      's3.cc',
      'webdav.cc',
    ),
    dependencies: [
      crypto,
      dependency('libcurl', version: '>=7.87'),
      dependency('pugixml'),
    ],
  ),
)
