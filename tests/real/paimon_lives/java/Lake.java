import java.io.File;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.paimon.fs.Path;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.FileStoreTableFactory;

/** A table's folder: what it holds, and the table as Paimon opens it now. */
final class Lake {
  static final String MAIN = "main";

  final Path path;
  final JournalingFileIO files;
  private final String folder;

  Lake(String folder) {
    this.folder = folder;
    this.path = new Path(folder);
    this.files = new JournalingFileIO("", folder);
  }

  /** With the branches that its options name, as a reader gets it. */
  FileStoreTable open() {
    return FileStoreTableFactory.create(files, path);
  }

  /** One branch alone. */
  FileStoreTable open(String branch) throws Exception {
    FileStoreTable table = open();
    if (Dynamic.offers(table, "wrapped")) {
      table = Dynamic.call(table, "wrapped");
    }
    return branch.equals(MAIN) ? table : table.switchToBranch(branch);
  }

  /** Paimon 0.8 can make and drop a branch, and nothing else. */
  boolean opensBranches() {
    return Dynamic.offers(open(), "switchToBranch", MAIN);
  }

  List<String> branches() {
    return names(MAIN, "branch").stream().filter(it -> !names(it, "schema").isEmpty()).toList();
  }

  List<Long> ids(String branch, String kind) {
    return names(branch, kind).stream().map(Long::valueOf).sorted().toList();
  }

  /** What follows `KIND-` in the names of the folder KIND. */
  List<String> names(String branch, String kind) {
    String[] names = file(branch, kind).list();
    return Arrays.stream(names == null ? new String[0] : names)
        .filter(name -> name.startsWith(kind + "-") && !name.equals("tag-success-file"))
        .map(name -> name.substring(kind.length() + 1))
        .sorted()
        .toList();
  }

  File file(String branch, String key) {
    return new File(folder + (branch.equals(MAIN) ? "/" : "/branch/branch-" + branch + "/") + key);
  }

  static FileStoreTable with(FileStoreTable table, String option, Object value) {
    return table.copy(Map.of(option, value.toString()));
  }
}
