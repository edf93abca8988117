using System.Runtime.CompilerServices;
using System.Text.Json;
using Backplane;

static class Tests
{
    public static int Calls = 5_000;

    private const int LargestBatch = 130;
    private const int Samples = 251;

    // Never disposed, so that the process also exits with live handles.
    private static readonly Device Shared = new Runtime().Open();
    private static readonly Half[][][] Expected = [.. Enumerable.Range(0, Samples).Select(Reference)];

    public static void Float16ResultsStayRightWhileTheCollectorMovesMemory()
    {
        var session = Abandoned();
        var earlier = new Queue<(Tensor[] Results, int First)>();
        using var done = new CancellationTokenSource();
        // These collections strike during calls, and those in the loop between them.
        Task collector = Task.Run(() =>
        {
            while (!done.Token.WaitHandle.WaitOne(5)) Compact();
        });
        try
        {
            for (int call = 0; call < Calls; call++)
            {
                earlier.Enqueue((session.Run(Batch(call, 1 + call % LargestBatch)), call));
                if (call % 97 == 0) Compact();
                if (call % 1_000 == 999) session = Abandoned();
                while (earlier.Count > (call + 1 < Calls ? 8 : 0))
                {
                    (Tensor[] results, int first) = earlier.Dequeue();
                    Verify(results, first, 1 + first % LargestBatch);
                }
            }
        }
        finally
        {
            done.Cancel();
            collector.Wait();
        }
    }

    public static void ASessionHasItsModelsMetadata()
    {
        using var session = new Session(Shared, Models.WithMetadata());
        Expect(session.Metadata.Count == 1 && session.Metadata["labels"] == "grün\0blau");
        Expect(session.GetProperty(ModelProperty.Producer) == "maker" && session.GetProperty(ModelProperty.Domain) == "");
    }

    public static void AGeneratorStreamsStopsAndGoesOn()
    {
        using var generator = new Generator(Shared, Models.Counter());
        Expect(generator.Generate([0, 1], new() { StopTokens = [0] }).SequenceEqual([2L, 3, 4, 0]));
        long before = generator.ComputedTokens;
        Expect(generator.Logits([0, 1, 2, 3, 4, 0]).SequenceEqual([0f, 1, 0, 0, 0]));
        Expect(generator.ComputedTokens == before + 1);

        long?[][] steps = [.. generator.GenerateBatch([[0, 0, 3], [1, 1, 1, 1]], new() { StopTokens = [4] })];
        Expect(steps.Select(step => step[0]).SequenceEqual([4, null, null]));
        Expect(steps.Select(step => step[1]).SequenceEqual([2, 3, 4]));

        Expect(Throws<BackplaneException>(() => generator.Generate([5]).First()).Status == Status.InvalidArgument);
        using var source = new CancellationTokenSource(50);
        Throws<OperationCanceledException>(() => generator.Generate([0], new() { MaxNewTokens = int.MaxValue }, source.Token).Last());
        Expect(generator.Generate([2]).First() == 3);
    }

    public static void ThreadsShareASession()
    {
        using var session = new Session(Shared, Models.FourHeads());
        Parallel.For(0, 400, call => Verify(session.Run(Batch(call, 1 + call % 9)), call, 1 + call % 9));
    }

    public static void PortsAndOutputsGoByName()
    {
        using var session = new Session(Shared, Models.FourHeads());
        Expect(session.Inputs is [{ Name: "x", Element: ElementType.Float16, Shape: [-1, Models.Features] }]);
        Expect(session.Outputs.Select(port => port.Name).SequenceEqual(["head0", "head1", "head2", "head3"]));
        Tensor[] results = session.Run(new Dictionary<string, Tensor> { ["x"] = Batch(5, 1) }, ["head3", "head1"]);
        Expect(results is [{ Shape: [1, 1] }, { Shape: [1, 3] }]);
        Expect(results[1].ToArray<Half>().SequenceEqual(Expected[5][1]));
        Expect(session.Run(Batch(0, 0))[0].ToArray<Half>() is []);
    }

    public static void ResultsOutliveAShutdownAndSessionsSaySo()
    {
        using var runtime = new Runtime(new() { Threads = 1 });
        using var session = new Session(runtime.Open("cpu_generic"), Models.FourHeads());
        Tensor[] results = session.Run(Batch(3, 2));
        runtime.Shutdown();
        Verify(results, 3, 2);
        Expect(Throws<BackplaneException>(() => session.Run(Batch(3, 2))).Status == Status.ShutDown);
    }

    public static void MistakesAreExceptionsThatNameTheCause()
    {
        using var runtime = new Runtime();
        var session = new Session(Shared, Models.FourHeads());
        Fails(Status.NoDevice, "abacus", () => runtime.Open("abacus"));
        Fails(Status.BadFile, "absent-é.onnx", () => new Session(Shared, "absent-é.onnx"));
        Fails(Status.InvalidArgument, "float32", () => session.Run(Tensor.Of(new float[16], 1, 16)));
        Fails(Status.InvalidArgument, "[1, 3]", () => session.Run(Tensor.Of(new Half[3], 1, 3)));
        Throws<ArgumentException>(() => Tensor.Of(new Half[3], 1, 16));
        Throws<NotSupportedException>(() => Tensor.Of(new char[1]));
        Tensor result = session.Run(Batch(0, 1))[0];
        Throws<InvalidCastException>(() => result.ToArray<float>());
        result.Dispose();
        Throws<ObjectDisposedException>(() => result.ToArray<Half>());
        Throws<ObjectDisposedException>(() => session.Run(result));
        session.Dispose();
        Throws<ObjectDisposedException>(() => session.Run(Batch(0, 1)));
    }

    public static void ATokenCancelsARun()
    {
        using var runtime = new Runtime();
        using var session = new Session(runtime.Open("cpu_generic"), Models.Slow());
        var inputs = new Dictionary<string, Tensor> { ["x0"] = Tensor.Of(new float[1024 * 1024], 1024, 1024) };
        using var soon = new CancellationTokenSource(300);
        Throws<OperationCanceledException>(() => session.Run(inputs, cancellation: soon.Token));
    }

    public static void TheDoctorAndTheListAgreeOnTheBestDevice()
    {
        using var runtime = new Runtime();
        using var report = JsonDocument.Parse(runtime.Doctor());
        Expect(report.RootElement.GetProperty("selected").GetString() == runtime.Devices()[0].Id);
        Expect(runtime.Devices("cpu_generic") is [{ Id: "cpu_generic:0", Family: "cpu" }]);
    }

    public static void BFloat16RoundsToNearestEven()
    {
        Expect((BFloat16)257f == 256f && (BFloat16)259f == 260f && (BFloat16)(-1.5f) == -1.5f);
        Expect(float.IsNaN((BFloat16)BitConverter.UInt32BitsToSingle(0x7F80_0001)));
    }

    /// <summary>A session whose runtime and device are left to the finalizer, as it will be.</summary>
    private static Session Abandoned() => new(new Runtime().Open(), Models.FourHeads());

    private static void Compact() => GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);

    private static int Feature(int sample, int index) => (sample % Samples * (index + 3) + index * index) % 253 % 5 - 2;

    private static Tensor Batch(int first, int size)
    {
        // Garbage before the input gives the collector a reason to move it.
        GC.KeepAlive(new byte[first % 1_000]);
        var values = new Half[size * Models.Features];
        for (int i = 0; i < values.Length; i++) values[i] = (Half)Feature(first + i / Models.Features, i % Models.Features);
        return Tensor.Of(values, size, Models.Features);
    }

    private static Half[][] Reference(int sample)
    {
        static IEnumerable<int> Layer(int layer, int[] x, int width) => Enumerable.Range(0, width)
            .Select(column => x.Select((value, row) => value * Models.Weight(layer, row, column)).Sum());

        int[] features = [.. Enumerable.Range(0, Models.Features).Select(index => Feature(sample, index))];
        int[] hidden = [.. Layer(0, features, Models.Hidden).Select(value => Math.Max(value, 0))];
        return [.. Models.Heads.Select((width, i) => Layer(i + 1, hidden, width).Select(value => (Half)value).ToArray())];
    }

    private static void Verify(Tensor[] results, int first, int size)
    {
        Expect(results.Length == Models.Heads.Length);
        foreach ((int head, int width) in Models.Heads.Index())
        {
            Expect(results[head].Shape.SequenceEqual([size, width]));
            Half[] values = results[head].ToArray<Half>();
            for (int row = 0; row < size; row++)
            {
                Expect(values.AsSpan(row * width, width).SequenceEqual(Expected[(first + row) % Samples][head]));
            }
        }
    }

    private static void Expect(bool condition, [CallerArgumentExpression(nameof(condition))] string text = "")
    {
        if (!condition) throw new Exception($"expected {text}");
    }

    private static T Throws<T>(Func<object> action) where T : Exception
    {
        try
        {
            action();
        }
        catch (T expected)
        {
            return expected;
        }
        throw new Exception($"expected {typeof(T).Name}");
    }

    private static void Fails(Status status, string cause, Func<object> action)
    {
        BackplaneException error = Throws<BackplaneException>(action);
        Expect(error.Status == status && error.Message.Contains(cause), $"{status} about {cause}, not {error}");
    }
}
