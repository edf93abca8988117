using System.Runtime.InteropServices;
using System.Text;

/// <summary>ONNX models, written field by field so that the tests need no other package.</summary>
static class Models
{
    public const int Features = 16;
    public const int Hidden = 24;
    public static readonly int[] Heads = [70, 3, 1, 1];

    private const int Float32 = 1, Float16 = 10;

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

    /// <summary>Multiplies x: float32[batch, 1024] by itself many times.</summary>
    public static byte[] Slow() => Model(
    [
        .. Port(11, "x0", Float32, 1024),
        .. Enumerable.Range(0, 500).SelectMany(i => Node("MatMul", $"x{i + 1}", $"x{i}", "x0")),
        .. Port(12, "x500", Float32, 1024),
    ]);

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

    private static byte[] Port(int field, string name, int element, int width)
    {
        byte[] shape = [.. Field(1, Field(2, "batch")), .. Field(1, Field(1, width))];
        return Field(field, [.. Field(1, name), .. Field(2, Field(1, [.. Field(1, element), .. Field(2, shape)]))]);
    }

    private static byte[] Field(int number, int value) => [.. Varint(number << 3), .. Varint(value)];

    private static byte[] Field(int number, string text) => Field(number, Encoding.UTF8.GetBytes(text));

    private static byte[] Field(int number, byte[] bytes) => [.. Varint(number << 3 | 2), .. Varint(bytes.Length), .. bytes];

    private static byte[] Varint(int value) => value < 128 ? [(byte)value] : [(byte)(value | 128), .. Varint(value >> 7)];
}
