import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.debezium.DebeziumJsonDeserializationSchema;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.data.RowData;
import org.apache.flink.types.RowKind;

/** Reads a value a line with Flink's debezium-json, and prints the rows (id, v) that remain. */
public class FlinkReplay {
    public static void main(String[] args) throws Exception {
        var row = DataTypes.ROW(
                DataTypes.FIELD("id", DataTypes.INT()), DataTypes.FIELD("v", DataTypes.STRING()));
        var format = new DebeziumJsonDeserializationSchema(
                row, List.of(), TypeInformation.of(RowData.class), true, false, TimestampFormat.ISO_8601);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var changes = new ArrayList<RowData>();
        var table = new TreeMap<Integer, String>();

        format.open(null);
        for (String line; (line = input.readLine()) != null;) {
            format.deserialize(line.getBytes(StandardCharsets.UTF_8), new ListCollector<>(changes));
        }
        for (RowData change : changes) {
            if (change.getRowKind() == RowKind.INSERT || change.getRowKind() == RowKind.UPDATE_AFTER) {
                table.put(change.getInt(0), change.getString(1).toString());
            } else {
                table.remove(change.getInt(0));
            }
        }
        table.forEach((id, v) -> System.out.println(id + " " + v));
    }
}
