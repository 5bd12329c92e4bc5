import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.paimon.consumer.Consumer;
import org.apache.paimon.fs.Path;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.schema.SchemaChange;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.types.DataTypes;

/** Runs a script. An operation that the table's state rules out does nothing. */
final class Life {
  private final Lake lake;
  /** The tag that each branch began from, which alone keeps those files from expiring. */
  private final Map<String, String> origins = new HashMap<>();
  private long clock;

  Life(Lake lake) {
    this.lake = lake;
  }

  /** Each step's requests. The life ends before a step in which Paimon misses its own files. */
  List<Object> live(List<Map<String, Object>> operations) throws Exception {
    List<Object> steps = new ArrayList<>();
    for (Map<String, Object> operation : operations) {
      String kind = (String) operation.get("kind");
      try {
        run(kind, operation);
      } catch (Exception | LinkageError thrown) {
        if (steps.size() > 2 && Server.error(thrown).toString().contains("FileNotFound")) {
          steps.add(Map.of("label", "broken", "ops", lake.files.drain()));
          break;
        }
        throw new IllegalStateException(kind + ": " + Server.error(thrown).get("error"));
      }
      steps.add(Map.of("label", kind, "ops", lake.files.drain()));
    }
    return steps;
  }

  /** Writes to a promoted table, compacts and expires it, and checks its rows. */
  boolean carryOn() throws Exception {
    String branch = lake.branches().contains("delta") ? "delta" : Lake.MAIN;
    List<String> expected = new ArrayList<>(Reading.rows(lake.open(branch).newReadBuilder()));
    FileStoreTable table = lake.open(branch);
    boolean isPostponed = table.coreOptions().bucket() == -2;
    for (long id = 100; id < 102; id++) {
      new Commits(lake.open(branch)).write(List.of(id), 1000, false);
      if (!isPostponed) {
        expected.add(Rows.text(table.rowType(), Rows.of(table.rowType(), id, 1000)));
      }
    }
    if (!isPostponed) {
      new Commits(lake.open(branch)).compact();
    }
    expire(lake.open(branch), 1);
    expected.sort(null);
    List<String> found = Reading.rows(lake.open(branch).newReadBuilder());
    if (!found.equals(expected)) {
      throw new IllegalStateException("it reads " + found + " in place of " + expected);
    }
    return true;
  }

  @SuppressWarnings("unchecked")
  private void run(String kind, Map<String, Object> operation) throws Exception {
    if (kind.equals("create")) {
      create(operation);
      return;
    }
    String branch = (String) operation.getOrDefault("branch", Lake.MAIN);
    if (!branch.equals(Lake.MAIN) && !(lake.opensBranches() && lake.branches().contains(branch))) {
      return;
    }
    FileStoreTable table = lake.open(branch);
    Commits commits = new Commits(table);
    String name = (String) operation.get("name");
    int number = (Integer) operation.getOrDefault("number", 0);
    List<Long> ids = ((List<Integer>) operation.getOrDefault("ids", List.of()))
        .stream().map(Integer::longValue).toList();
    switch (kind) {
      case "write", "overwrite" -> commits.write(ids, ++clock, kind.equals("overwrite"));
      case "stream" -> commits.stream(ids, ++clock);
      case "abandon" -> commits.abandon(ids, ++clock);
      case "migrate" -> commits.migrate(number, ++clock);
      case "add-column" -> alter(branch, SchemaChange.addColumn("c" + ++clock, DataTypes.STRING()));
      case "set-options" -> alter(branch, ((Map<String, String>) operation.get("options")).entrySet()
          .stream().map(it -> SchemaChange.setOption(it.getKey(), it.getValue()))
          .toArray(SchemaChange[]::new));
      case "delete-first-schema" -> lake.files.delete(new Path(lake.path, "schema/schema-0"), false);
      case "rollback-schema" -> {
        alter(branch, SchemaChange.setOption("comment", "undone"));
        lake.open().rollbackSchema(table.schema().id());
        alter(branch, SchemaChange.setOption("comment", "kept " + ++clock));
      }
      case "empty-branch" -> {
        if (!lake.file(name, "").exists()) {
          table.createBranch(name);
        }
      }
      case "drop-branch" -> dropBranch(table, name);
      case "serve" -> lake.files.overwriteFileUtf8(new Path(lake.path, "service/service-lookup"), "[]");
      default -> {
        Long newest = table.snapshotManager().latestSnapshotId();
        if (newest != null) {
          long oldest = table.snapshotManager().earliestSnapshotId();
          long chosen = oldest + number % (newest - oldest + 1);
          runOnSnapshots(kind, branch, table, name, chosen, number);
        }
      }
    }
  }

  private void runOnSnapshots(
      String kind, String branch, FileStoreTable table, String name, long snapshot, int number)
      throws Exception {
    Commits commits = new Commits(table);
    boolean hasTag = name != null && lake.names(branch, "tag").contains(name);
    boolean isFreeTag = hasTag && !origins.containsValue(name);
    switch (kind) {
      case "compact" -> commits.compact();
      case "truncate" -> commits.truncate();
      case "drop-partition" -> commits.dropPartition("city", name);
      case "compact-manifests" -> commits.compactManifests();
      case "analyse" -> commits.analyse(table.snapshotManager().latestSnapshotId());
      case "update-column" -> commits.updateColumn(++clock);
      case "expire" -> expire(table, 1 + number % 3);
      case "tag" -> {
        if (!hasTag) {
          table.createTag(name, snapshot);
        }
      }
      case "delete-tag" -> when(isFreeTag, () -> table.deleteTag(name));
      case "rename-tag" -> when(isFreeTag, () -> table.renameTag(name, "renamed " + ++clock));
      case "replace-tag" -> when(isFreeTag, () -> table.replaceTag(name, snapshot, null));
      case "rollback" -> table.rollbackTo(snapshot);
      case "rollback-to-tag" -> when(hasTag, () -> table.rollbackTo(name));
      case "branch" -> {
        if (!lake.file(name, "").exists()) {
          origins.put(name, "origin " + ++clock);
          table.createTag(origins.get(name), snapshot);
          table.createBranch(name, origins.get(name));
        }
      }
      case "rename-branch" -> {
        if (lake.branches().contains(name)) {
          String other = "renamed " + ++clock;
          table.renameBranch(name, other);
          origins.put(other, origins.remove(name));
        }
      }
      case "fast-forward" -> {
        if (!lake.ids(name, "snapshot").isEmpty()) {
          table.fastForward(name);
          dropBranch(table, name);
        }
      }
      case "clean-orphans" -> {
        Class<?> cleaner = Dynamic.type("operation.LocalOrphanFilesClean");
        Dynamic.call(Dynamic.make(cleaner, table, System.currentTimeMillis() + 1), "clean");
      }
      case "purge" -> when(lake.branches().isEmpty(), table::purgeFiles);
      case "mark-done" -> {
        Class<?> action = Dynamic.type("partition.actions.SuccessFileMarkDoneAction");
        Dynamic.call(Dynamic.make(action, lake.files, lake.path), "markDone", "city=" + name + "/");
      }
      case "consume" -> {
        Object consumers = Dynamic.make(Dynamic.type("consumer.ConsumerManager"), lake.files, lake.path);
        if (lake.names(branch, "consumer").isEmpty()) {
          Dynamic.call(consumers, "resetConsumer", "job", new Consumer(snapshot));
        } else {
          Dynamic.call(consumers, "deleteConsumer", "job");
        }
        // A position sends no event, and travels with the next commit.
        commits.write(List.of(1L), ++clock, false);
      }
      default -> throw new IllegalArgumentException(kind);
    }
  }

  private interface Action {
    void run() throws Exception;
  }

  private static void when(boolean applies, Action action) throws Exception {
    if (applies) {
      action.run();
    }
  }

  @SuppressWarnings("unchecked")
  private void create(Map<String, Object> operation) throws Exception {
    Schema.Builder schema = Schema.newBuilder()
        .partitionKeys((List<String>) operation.get("partition_keys"))
        .primaryKey((List<String>) operation.get("primary_key"))
        .options((Map<String, String>) operation.get("options"));
    for (String column : (List<String>) operation.get("columns")) {
      schema.column(column, Rows.typeOf(column));
    }
    Dynamic.call(schemas(Lake.MAIN), "createTable", schema.build());
  }

  private void dropBranch(FileStoreTable table, String name) {
    if (lake.branches().contains(name)) {
      table.deleteBranch(name);
      origins.remove(name);
    }
  }

  private void alter(String branch, SchemaChange... changes) throws Exception {
    Dynamic.call(schemas(branch), "commitChanges", List.of(changes));
  }

  private Object schemas(String branch) throws Exception {
    Class<?> manager = Dynamic.type("schema.FileSystemSchemaManager", "schema.SchemaManager");
    return branch.equals(Lake.MAIN)
        ? Dynamic.make(manager, lake.files, lake.path)
        : Dynamic.make(manager, lake.files, lake.path, branch);
  }

  /** Changelogs that outlive their snapshots expire as the table's options say. */
  private static void expire(FileStoreTable table, int keep) throws Exception {
    String count = String.valueOf(keep);
    FileStoreTable strict =
        table.copy(Map.of("snapshot.num-retained.min", count, "snapshot.num-retained.max", count));
    try (var commit = strict.newCommit("expirer")) {
      commit.expireSnapshots();
    }
  }
}
