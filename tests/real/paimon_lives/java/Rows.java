import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.List;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.Decimal;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.data.Timestamp;
import org.apache.paimon.types.DataField;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DataTypes;
import org.apache.paimon.types.RowType;

/** The columns that a table may have, each known by its name, and their values. */
final class Rows {
  static final int PARTITIONS = 3;

  private Rows() {}

  static DataType typeOf(String column) throws Exception {
    return switch (column) {
      case "id", "version" -> DataTypes.BIGINT();
      case "date" -> DataTypes.DATE();
      case "hour" -> DataTypes.INT();
      case "moment" -> DataTypes.TIMESTAMP(6);
      case "price" -> DataTypes.DECIMAL(20, 2);
      case "score" -> DataTypes.DOUBLE();
      case "picture" -> Dynamic.call(DataTypes.class, "BLOB");
      default -> DataTypes.STRING();
    };
  }

  /** A key always lies in the same partition. */
  static GenericRow of(RowType type, long id, long version) throws Exception {
    int partition = (int) (id % PARTITIONS);
    GenericRow row = new GenericRow(type.getFieldCount());
    for (int i = 0; i < type.getFieldCount(); i++) {
      Object value = switch (type.getFieldNames().get(i)) {
        case "id" -> id;
        case "version" -> version;
        case "city" -> List.of("oslo", "rome", "lima").get(partition);
        case "odd" -> List.of("b=c: 50%", "é日+😀 #?", " ").get(partition);
        case "slashed" -> List.of("a/b=c:/50%", "é日+😀 #?", " ").get(partition);
        case "day" -> "2024010" + (1 + partition);
        case "date" -> 19_724 + partition;
        case "hour" -> partition - 1;
        case "moment" -> Timestamp.fromLocalDateTime(
            LocalDateTime.of(2024, 1, 2, 3, 4, partition, partition / 2 * 6000));
        case "price" -> Decimal.fromBigDecimal(BigDecimal.valueOf(150 - 155 * partition, 2), 20, 2);
        case "score" -> List.of(1.5, 1e21, -2.5e-4).get(partition);
        case "picture" -> Dynamic.make(
            Dynamic.type("data.BlobData"), ("blob " + id).getBytes(StandardCharsets.UTF_8));
        default -> "n" + id;
      };
      row.setField(i, value instanceof String text ? BinaryString.fromString(text) : value);
    }
    return row;
  }

  static String text(RowType type, InternalRow row) throws Exception {
    List<Object> values = new ArrayList<>();
    for (DataField field : type.getFields()) {
      Object value = InternalRow.createFieldGetter(field.type(), values.size()).getFieldOrNull(row);
      if (value != null && field.name().equals("picture")) {
        value = new String(Dynamic.<byte[]>call(value, "toData"), StandardCharsets.UTF_8);
      }
      values.add(value);
    }
    return row.getRowKind().shortString() + values;
  }
}
