import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.reader.RecordReader;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.Split;
import org.apache.paimon.table.source.StreamTableScan;

/** What Paimon's own reader says of a table, facet by facet. */
final class Reading {
  private final Lake lake;
  private final Map<String, Object> facets = new TreeMap<>();

  Reading(Lake lake) {
    this.lake = lake;
  }

  /** Without `withData`, only what schemas, snapshots and manifests tell. */
  Map<String, Object> facets(boolean withData) throws Exception {
    facet("columns", () -> lake.open().rowType().toString());
    if (withData) {
      facet("rows", () -> rows(lake.open().newReadBuilder()));
      facet("lookup", () -> lookup(lake.open()));
      facet("changes", () -> changes(lake.open(Lake.MAIN)));
      facet("statistics", () -> lake.open(Lake.MAIN).statistics().map(Object::toString).orElse(""));
    }
    facet("branches", lake::branches);
    branch(Lake.MAIN, withData);
    for (String branch : lake.branches()) {
      branch(branch, withData);
    }
    return facets;
  }

  Object rowsAlone() {
    facet("rows", () -> rows(lake.open().newReadBuilder()));
    return facets.get("rows");
  }

  private void branch(String branch, boolean withData) {
    facet(branch + ": tags", () -> lake.names(branch, "tag"));
    facet(branch + ": schemas", () -> lake.ids(branch, "schema"));
    facet(branch + ": files by snapshot", () -> {
      List<Object> files = new ArrayList<>();
      if (canOpen(branch)) {
        FileStoreTable table = lake.open(branch);
        Long last = table.snapshotManager().latestSnapshotId();
        for (Long id = table.snapshotManager().earliestSnapshotId(); id != null && id <= last; id++) {
          files.add(id + " " + liveFiles(table, id));
        }
      }
      return files;
    });
    if (!withData || lake.ids(branch, "snapshot").isEmpty()) {
      return;
    }
    if (branch.equals(Lake.MAIN)) {
      facet("oldest", () ->
          at(branch, "scan.snapshot-id", lake.open(branch).snapshotManager().earliestSnapshotId()));
    } else {
      facet(branch + ": newest", () -> at(branch, "scan.mode", "latest-full"));
    }
    for (String tag : lake.names(branch, "tag")) {
      facet(branch + ": tag " + tag, () -> at(branch, "scan.tag-name", tag));
    }
  }

  private boolean canOpen(String branch) {
    return branch.equals(Lake.MAIN) || lake.opensBranches();
  }

  private List<String> at(String branch, String option, Object value) throws Exception {
    return canOpen(branch)
        ? rows(Lake.with(lake.open(branch), option, value).newReadBuilder())
        : List.of();
  }

  private void facet(String name, Callable<Object> read) {
    try {
      facets.put(name, read.call());
    } catch (Exception thrown) {
      String error = Server.error(thrown).get("error");
      facets.put(name, Map.of("error", error.replace(lake.path.toString(), "")));
    }
  }

  static List<String> liveFiles(FileStoreTable table, long snapshot) throws Exception {
    Object scan = Dynamic.call(Dynamic.call(table.store(), "newScan"), "withSnapshot", snapshot);
    List<String> files = new ArrayList<>();
    for (Object entry : Dynamic.<List<?>>call(Dynamic.call(scan, "plan"), "files")) {
      files.add(Dynamic.call(entry, "bucket") + "/" + Dynamic.call(entry, "fileName"));
    }
    files.sort(null);
    return files;
  }

  static List<String> rows(ReadBuilder builder) throws Exception {
    return rows(builder, builder.newScan().plan().splits());
  }

  private static List<String> rows(ReadBuilder builder, List<Split> splits) throws Exception {
    List<String> rows = new ArrayList<>();
    try (RecordReader<InternalRow> reader = builder.newRead().createReader(splits)) {
      for (var batch = reader.readBatch(); batch != null; batch = reader.readBatch()) {
        for (InternalRow row = batch.next(); row != null; row = batch.next()) {
          rows.add(Rows.text(builder.readType(), row));
        }
        batch.releaseBatch();
      }
    }
    rows.sort(null);
    return rows;
  }

  /** A filter makes Paimon open file indexes and secondary indexes. */
  private static List<String> lookup(FileStoreTable table) throws Exception {
    int name = table.rowType().getFieldIndex("name");
    var filter = new PredicateBuilder(table.rowType()).equal(name, BinaryString.fromString("n4"));
    return rows(table.newReadBuilder().withFilter(filter));
  }

  /** A streaming read from the oldest changelog or snapshot on. */
  private List<Object> changes(FileStoreTable table) throws Exception {
    List<Object> changes = new ArrayList<>();
    Long first = table.snapshotManager().earliestSnapshotId();
    if (first == null) {
      return changes;
    }
    first = lake.ids(Lake.MAIN, "changelog").stream().reduce(first, Math::min);
    ReadBuilder builder = table.newReadBuilder();
    StreamTableScan scan = builder.newStreamScan();
    scan.restore(first);
    for (long last = table.snapshotManager().latestSnapshotId(), seen = 0;
        scan.checkpoint() <= last && scan.checkpoint() > seen; ) {
      seen = scan.checkpoint();
      changes.add(rows(builder, scan.plan().splits()));
    }
    return changes;
  }
}
