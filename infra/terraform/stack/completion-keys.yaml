# With wake_on = "completions", these rules take the place of the first two in ../event-keys.yaml.
CompletionRule:
  - suffix: .commit
  - suffix: .deltacommit
  - suffix: .replacecommit
  - suffix: .clean
  - suffix: .indexing
  - suffix: /_version_
  - suffix: snapshot/LATEST
RareChangeRule:
  - suffix: .hoodie/hoodie.properties
  - suffix: .hoodie/hoodie.properties.backup
  - suffix: .hoodie/.index_defs/index.json
  - suffix: .rollback
  - suffix: .rollback.requested
  - suffix: .restore
  - suffix: .savepoint
  - suffix: .savepoint.inflight
  - suffix: schema/schema-0
