using System.Runtime.InteropServices;
using System.Text;

/// <summary>ONNX models, written field by field so that the tests need no other package.</summary>
static class Models
{
    public const int Features = 16;
    public const int Hidden = 24;
    public static readonly int[] Heads = [70, 3, 1, 1];

    private const int Float32 = 1, Int64 = 7, Float16 = 10;

    /// <summary>Small whole numbers, whose sums float16 holds exactly in any order.</summary>
    public static int Weight(int layer, int row, int column) => (layer + row * row + 2 * column + row * column / 3) % 3 - 1;

    /// <summary>x: float16[batch, Features], one hidden layer with ReLU, and four heads.</summary>
    public static byte[] FourHeads() => Model(
    [
        .. Port(11, "x", Float16, Features),
        .. Linear("x", "linear", 0, Features, Hidden),
        .. Node("Relu", "hidden", "linear"),
        .. Heads.SelectMany((width, i) => (byte[])
            [.. Linear("hidden", $"head{i}", i + 1, Hidden, width), .. Port(12, $"head{i}", Float16, width)]),
    ]);

    public static byte[] WithMetadata() =>
        [.. FourHeads(), .. Field(2, "maker"), .. Field(14, [.. Field(1, "labels"), .. Field(2, "grün\0blau")])];

    /// <summary>Multiplies x: float32[batch, 1024] by itself many times.</summary>
    public static byte[] Slow() => Model(
    [
        .. Port(11, "x0", Float32, 1024),
        .. Enumerable.Range(0, 500).SelectMany(i => Node("MatMul", $"x{i + 1}", $"x{i}", "x0")),
        .. Port(12, "x500", Float32, 1024),
    ]);

    /// <summary>A decoder of five tokens, in which each is followed by the next, in a circle.</summary>
    public static byte[] Counter()
    {
        float[] table = [.. Enumerable.Range(0, 25).Select(i => (i / 5 + 1) % 5 == i % 5 ? 1f : 0)];
        byte[] free = Field(1, Field(2, "n")), tokens = [.. free, .. free], keys = [.. tokens, .. Field(1, Field(1, 5))];
        byte[] alongKeys = Field(5, [.. Field(1, "axis"), .. Field(3, 1), .. Field(20, 2)]);
        return Model(
        [
            .. Port(11, "input_ids", Int64, tokens), .. Port(11, "past", Float32, keys),
            .. Field(5, [.. Field(1, 5), .. Field(1, 5), .. Field(2, Float32), .. Field(8, "table"),
                .. Field(9, MemoryMarshal.AsBytes<float>(table).ToArray())]),
            .. Node("Gather", "logits", "table", "input_ids"),
            .. Field(1, [.. Field(1, "past"), .. Field(1, "logits"), .. Field(2, "present"), .. Field(4, "Concat"), .. alongKeys]),
            .. Port(12, "logits", Float32, keys), .. Port(12, "present", Float32, keys),
        ]);
    }

    private static byte[] Model(byte[] graph) => [.. Field(1, 9), .. Field(7, graph), .. Field(8, Field(2, 18))];

    private static byte[] Linear(string input, string output, int layer, int rows, int columns)
    {
        Half[] weights = [.. Enumerable.Range(0, rows * columns).Select(i => (Half)Weight(layer, i / columns, i % columns))];
        byte[] tensor =
        [
            .. Field(1, rows), .. Field(1, columns), .. Field(2, Float16), .. Field(8, $"w{layer}"),
            .. Field(9, MemoryMarshal.AsBytes<Half>(weights).ToArray()),
        ];
        return [.. Field(5, tensor), .. Node("MatMul", output, input, $"w{layer}")];
    }

    private static byte[] Node(string type, string output, params string[] inputs) =>
        Field(1, [.. inputs.SelectMany(name => Field(1, name)), .. Field(2, output), .. Field(4, type)]);

    private static byte[] Port(int field, string name, int element, int width) =>
        Port(field, name, element, [.. Field(1, Field(2, "batch")), .. Field(1, Field(1, width))]);

    private static byte[] Port(int field, string name, int element, byte[] shape) =>
        Field(field, [.. Field(1, name), .. Field(2, Field(1, [.. Field(1, element), .. Field(2, shape)]))]);

    private static byte[] Field(int number, int value) => [.. Varint(number << 3), .. Varint(value)];

    private static byte[] Field(int number, string text) => Field(number, Encoding.UTF8.GetBytes(text));

    private static byte[] Field(int number, byte[] bytes) => [.. Varint(number << 3 | 2), .. Varint(bytes.Length), .. bytes];

    private static byte[] Varint(int value) => value < 128 ? [(byte)value] : [(byte)(value | 128), .. Varint(value >> 7)];
}
