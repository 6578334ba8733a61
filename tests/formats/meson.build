executable('migrate_stored', 'migrate_stored.cc', dependencies: simulation)
