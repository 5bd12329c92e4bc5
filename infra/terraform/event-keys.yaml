# The keys that wake the function, by rule, for the modules stack and source-events.
#
# There are three rules because EventBridge refuses one pattern with this many wildcards as too
# complex. A leading * also matches a table at a bucket's root.
HudiRule:
  - wildcard: "*.hoodie/timeline/*"
  - wildcard: "*.hoodie/2*"
  - wildcard: "*/.commits_.archive.*"
  - suffix: .hoodie/hoodie.properties
  - suffix: .hoodie/hoodie.properties.backup
  - suffix: .hoodie/.index_defs/index.json
  # For timelines in a folder of another name, and instant times of other shapes.
  - suffix: /_version_
  - suffix: .requested
  - suffix: .inflight
  - suffix: .commit
  - suffix: .deltacommit
  - suffix: .replacecommit
  - suffix: .clean
  - suffix: .rollback
  - suffix: .restore
  - suffix: .savepoint
  - suffix: .indexing
PaimonSnapshotRule:
  - wildcard: "*snapshot/snapshot-*"
  - wildcard: "*changelog/changelog-*"
PaimonSchemaAndTagRule:
  - wildcard: "*schema/schema-*"
  - wildcard: "*tag/tag-*"
