import java.io.File;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.FileStatus;
import org.apache.paimon.fs.Path;
import org.apache.paimon.stats.Statistics;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.sink.CommitMessage;
import org.apache.paimon.table.sink.CommitMessageImpl;
import org.apache.paimon.table.sink.StreamTableCommit;
import org.apache.paimon.table.sink.StreamTableWrite;
import org.apache.paimon.table.sink.StreamWriteBuilder;
import org.apache.paimon.table.sink.TableWrite;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.types.RowKind;

/** The operations that write data files or make a snapshot, on one branch. */
final class Commits {
  private static final String SCRATCH = System.getProperty("java.io.tmpdir");

  private final FileStoreTable table;
  private final boolean hasKey;
  private final int buckets;

  Commits(FileStoreTable table) {
    this.table = table;
    this.hasKey = !table.primaryKeys().isEmpty();
    this.buckets = table.coreOptions().bucket();
  }

  /** In a table with a primary key, a negative id deletes that key. */
  void write(List<Long> ids, long version, boolean overwrites) throws Exception {
    BatchWriteBuilder builder = table.newBatchWriteBuilder();
    if (overwrites) {
      builder.withOverwrite();
    }
    commit(builder, prepare(builder, ids, version));
  }

  /** Leaves data files that no snapshot names. */
  void abandon(List<Long> ids, long version) throws Exception {
    prepare(table.newBatchWriteBuilder(), ids, version);
  }

  void stream(List<Long> ids, long checkpoint) throws Exception {
    StreamWriteBuilder builder = table.newStreamWriteBuilder().withCommitUser("job");
    try (StreamTableWrite write = builder.newWrite(); StreamTableCommit commit = builder.newCommit()) {
      add(write, ids, checkpoint);
      commit.commit(checkpoint, write.prepareCommit(true, checkpoint));
    }
  }

  void compact() throws Exception {
    BatchWriteBuilder builder = table.newBatchWriteBuilder();
    List<CommitMessage> messages = new ArrayList<>();
    if (table.coreOptions().toMap().containsKey("data-evolution.enabled")) {
      return;
    }
    try (var write = builder.newWrite()) {
      Dynamic.call(write, "withIOManager", IOManager.create(SCRATCH));
      for (DataSplit split : table.newSnapshotReader().read().dataSplits()) {
        if (hasKey || buckets > 0) {
          write.compact(split.partition(), split.bucket(), true);
        } else if (split.dataFiles().size() > 1) {
          messages.add(merge(split));
        }
      }
      messages.addAll(write.prepareCommit());
    }
    commit(builder, messages);
  }

  void truncate() throws Exception {
    try (BatchTableCommit commit = table.newBatchWriteBuilder().newCommit()) {
      commit.truncateTable();
    }
  }

  void dropPartition(String column, String value) throws Exception {
    FileStoreTable strict = Lake.with(table, "dynamic-partition-overwrite", false);
    commit(strict.newBatchWriteBuilder().withOverwrite(Map.of(column, value)), List.of());
  }

  void compactManifests() throws Exception {
    try (BatchTableCommit commit = table.newBatchWriteBuilder().newCommit()) {
      commit.compactManifests();
    }
  }

  void analyse(long snapshot) throws Exception {
    try (BatchTableCommit commit = table.newBatchWriteBuilder().newCommit()) {
      commit.updateStatistics(new Statistics(snapshot, table.schema().id(), 6L, 600L));
    }
  }

  /** Writes one column anew for the rows of the oldest file, as a table with data evolution can. */
  void updateColumn(long version) throws Exception {
    List<DataSplit> splits = table.newSnapshotReader().read().dataSplits();
    if (splits.isEmpty() || !table.partitionKeys().isEmpty()) {
      return;
    }
    Object oldest = splits.get(0).dataFiles().get(0);
    BatchWriteBuilder builder = table.newBatchWriteBuilder();
    try (var write = builder.newWrite()) {
      Dynamic.call(write, "withWriteType", table.rowType().project(List.of("version")));
      for (long left = Dynamic.call(oldest, "rowCount"); left > 0; left--) {
        write.write(GenericRow.of(version));
      }
      List<CommitMessage> messages = write.prepareCommit();
      List<Object> files = newFiles(messages.get(0));
      Object firstRowId = Dynamic.call(oldest, "firstRowId");
      files.set(0, Dynamic.call(files.get(0), "assignFirstRowId", firstRowId));
      commit(builder, messages);
    }
  }

  /** Brings in a file as the migration from Hive does: it keeps a name that all partitions use. */
  void migrate(long id, long version) throws Exception {
    String format = table.options().getOrDefault("file.format", "parquet");
    String name = "part-00000-job.c000." + format;
    CommitMessage written = prepare(table.newBatchWriteBuilder(), List.of(id), version).get(0);
    Path bucket = table.store().pathFactory().bucketPath(written.partition(), 0);
    Path file = new Path(bucket, Dynamic.<String>call(newFiles(written).get(0), "fileName"));
    if (table.fileIO().exists(new Path(bucket, name))) {
      return;
    }
    File hive = Files.createTempDirectory("hive").toFile();
    table.fileIO().rename(file, new Path(hive + "/" + name));
    Class<?> migration = Dynamic.type("migrate.FileMetaUtils");
    Predicate<FileStatus> all = status -> true;
    List<?> moved = Dynamic.call(migration, "construct",
        table.fileIO(), format, hive.toString(), table, all, bucket, new HashMap<>());
    newFiles(written).set(0, moved.get(0));
    commit(table.newBatchWriteBuilder(), List.of(written));
  }

  private static List<Object> newFiles(CommitMessage message) throws Exception {
    return Dynamic.call(((CommitMessageImpl) message).newFilesIncrement(), "newFiles");
  }

  private CommitMessage merge(DataSplit split) throws Exception {
    Class<?> type = Dynamic.type("append.AppendCompactTask",
        "append.UnawareAppendCompactionTask", "append.AppendOnlyCompactionTask");
    Object task = Dynamic.make(type, split.partition(), split.dataFiles());
    Object write = Dynamic.call(table.store(), "newWrite", "compactor");
    return Dynamic.offers(task, "doCompact", write)
        ? Dynamic.call(task, "doCompact", write)
        : Dynamic.call(task, "doCompact", table, write);
  }

  private List<CommitMessage> prepare(BatchWriteBuilder builder, List<Long> ids, long version)
      throws Exception {
    try (var write = builder.newWrite()) {
      add(write, ids, version);
      return write.prepareCommit();
    }
  }

  private void add(TableWrite write, List<Long> ids, long version) throws Exception {
    Dynamic.call(write, "withIOManager", IOManager.create(SCRATCH));
    for (long id : ids) {
      GenericRow row = Rows.of(table.rowType(), Math.abs(id), version);
      row.setRowKind(hasKey && id < 0 ? RowKind.DELETE : RowKind.INSERT);
      if (hasKey && buckets == -1) {
        write.write(row, (int) Math.abs(id) % 2);
      } else {
        write.write(row);
      }
    }
  }

  private static void commit(BatchWriteBuilder builder, List<CommitMessage> messages) throws Exception {
    try (BatchTableCommit commit = builder.newCommit()) {
      commit.commit(messages);
    }
  }
}
