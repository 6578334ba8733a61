meta = declare_dependency(
  dependencies: [config, stripe],
  link_with: static_library(
    'meta',
    files(
      'backlog.cc',
      'branch.cc',
      'catalog.cc',
      'catalog_store.cc',
      'catalog_view.cc',
      'data_tables.cc',
      'database.cc',
      'early_deletion.cc',
      'page_file.cc',
      'page_vfs.cc',
      'record.cc',
      'record_cache.cc',
      'restatement.cc',
      'transaction.cc',
      'tree_tables.cc',
    ),
    dependencies: [config, stripe, dependency('sqlite3')],
  ),
)
