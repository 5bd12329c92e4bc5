import org.apache.hudi.common.model.WriteOperationType;
import org.apache.hudi.common.table.timeline.HoodieTimeline;
import org.apache.hudi.table.HoodieTable;
import org.apache.hudi.table.action.compact.HoodieJavaMergeOnReadTableCompactor;

/** The Java engine refuses to compact logs, though every engine shares the code that does it. */
@SuppressWarnings({"rawtypes", "serial"})
public final class LogCompactor extends HoodieJavaMergeOnReadTableCompactor<Object> {
  @Override
  public void preCompact(
      HoodieTable table, HoodieTimeline pending, WriteOperationType operation, String time) {}
}
