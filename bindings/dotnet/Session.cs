using System.Buffers;
using System.Collections.Immutable;
using System.Runtime.InteropServices;
using System.Text;

namespace Backplane;

/// <summary>The narrowest arithmetic allowed inside a model. It never changes its inputs and outputs.</summary>
public enum Precision
{
    Float32,
    TensorFloat32,
    Float16,
    BFloat16,
}

/// <summary>ONNX's own fields of a model.</summary>
public enum ModelProperty
{
    Producer,
    ProducerVersion,
    Domain,
    Version,
    Description,
    GraphName,
    GraphDescription,
}

public sealed record SessionOptions
{
    public Precision Precision { get; init; }

    /// <summary>Whether nodes that the device declines run on the CPU. Otherwise they are an error.</summary>
    public bool Fallback { get; init; } = true;

    /// <summary>After <see cref="Status.DeviceLost"/>, open the device again at the next run.</summary>
    public bool Recover { get; init; }
}

/// <summary>
/// An input or output as the model declares it. An extent that is not fixed is -1, and the shape is
/// null if the model gives no rank.
/// </summary>
public sealed record Port
{
    internal Port(string name, ElementType element, ImmutableArray<long>? shape) =>
        (Name, Element, Shape) = (name, element, shape);

    public string Name { get; }

    public ElementType Element { get; }

    public ImmutableArray<long>? Shape { get; }
}

/// <summary>Runs one ONNX model on one device. Threads may share it.</summary>
public sealed unsafe class Session : IDisposable
{
    private delegate Status PortLister(Handle model, Native.Port* ports, int stride, int capacity, out int count);

    private readonly Handle handle;

    public Session(Device device, string path, SessionOptions? options = null)
        : this(device, Load(path), options) { }

    public Session(Device device, ReadOnlySpan<byte> model, SessionOptions? options = null)
        : this(device, Parse(model), options) { }

    private Session(Device device, Handle model, SessionOptions? options)
    {
        using (model)
        {
            options ??= new();
            var plain = new Native.SessionOptions
            {
                Size = (uint)sizeof(Native.SessionOptions),
                Flags = (options.Fallback ? 0 : 1u) | (options.Recover ? 2u : 0),
                Precision = options.Precision,
            };
            Inputs = ListPorts(Native.bp_model_list_inputs, model);
            Outputs = ListPorts(Native.bp_model_list_outputs, model);
            Metadata = ListMetadata(model);
            Native.Check(Native.bp_session_create(device.Handle, model, plain, out handle));
        }
        Native.Check(Native.bp_session_preload(handle));
    }

    public IReadOnlyList<Port> Inputs { get; }

    public IReadOnlyList<Port> Outputs { get; }

    /// <summary>The entries that the model's authors added, such as "labels".</summary>
    public IReadOnlyDictionary<string, string> Metadata { get; }

    /// <summary>Empty if the model does not say.</summary>
    public string GetProperty(ModelProperty property) =>
        Native.Text((Handle session, byte* text, nuint capacity, out nuint length) =>
            Native.bp_model_get_property(session, property, text, capacity, out length), handle);

    /// <summary>Takes the inputs, and gives all the outputs, in the model's order.</summary>
    public Tensor[] Run(params ReadOnlySpan<Tensor> inputs) => Run(new string?[inputs.Length], inputs, [], default);

    /// <summary>Takes the inputs by name, and gives the named outputs, or else all.</summary>
    public Tensor[] Run(
        IReadOnlyDictionary<string, Tensor> inputs, IReadOnlyList<string>? outputs = null,
        CancellationToken cancellation = default) =>
        Run([.. inputs.Keys], [.. inputs.Values], outputs ?? [], cancellation);

    /// <summary>Gives back the plans and scratch memory that no run is using.</summary>
    public void Trim() => Native.Check(Native.bp_session_trim(handle));

    /// <summary>Runs in progress finish first, and results stay.</summary>
    public void Dispose() => handle.Dispose();

    private Tensor[] Run(
        string?[] names, ReadOnlySpan<Tensor> inputs, IReadOnlyList<string> outputs, CancellationToken cancellation)
    {
        using var strings = new NativeStrings();
        var options = new Native.RunOptions
        {
            Size = (uint)sizeof(Native.RunOptions),
            OutputNames = strings.Add(outputs),
            OutputNameCount = outputs.Count,
        };
        var arguments = new Native.Argument[inputs.Length];
        var results = new Native.Result[outputs.Count > 0 ? outputs.Count : Outputs.Count];
        var pins = new MemoryHandle[inputs.Length];
        try
        {
            for (int i = 0; i < inputs.Length; i++)
            {
                ArgumentNullException.ThrowIfNull(inputs[i], nameof(inputs));
                pins[i] = inputs[i].Pin();
                arguments[i] = inputs[i].ToArgument(strings.Add(names[i]), pins[i]);
            }
            Native.Check(RunUntilDone(arguments, options, results, cancellation));
        }
        finally
        {
            foreach (MemoryHandle pin in pins) pin.Dispose();
        }
        return Array.ConvertAll(results, result => Tensor.Adopt(result));
    }

    private Status RunUntilDone(
        Native.Argument[] arguments, in Native.RunOptions options, Native.Result[] results,
        CancellationToken cancellation)
    {
        using CancellationTokenRegistration registration = cancellation.Register(Cancel, handle);
        fixed (Native.Argument* firstArgument = arguments)
        fixed (Native.Result* firstResult = results)
        {
            // Cancelling ends all of a session's runs, so those of other tokens start again.
            for (; ; )
            {
                cancellation.ThrowIfCancellationRequested();
                Status status = Native.bp_session_run(
                    handle, firstArgument, arguments.Length, options, firstResult, results.Length);
                if (status != Status.Cancelled) return status;
            }
        }
    }

    private static void Cancel(object? session)
    {
        try
        {
            Native.bp_session_cancel((Handle)session!);
        }
        catch (ObjectDisposedException)
        {
            // The run ended, and its session was disposed, while the token was being cancelled.
        }
    }

    internal static Handle Load(string path)
    {
        Native.Check(Native.bp_model_load(Native.WithoutNul(path), out Handle model));
        return model;
    }

    internal static Handle Parse(ReadOnlySpan<byte> bytes)
    {
        Native.Check(Native.bp_model_parse(bytes, bytes.Length, out Handle model));
        return model;
    }

    private static Dictionary<string, string> ListMetadata(Handle model)
    {
        [UnmanagedCallersOnly]
        static void Add(nint entries, byte* key, byte* value, nuint length) =>
            ((Dictionary<string, string>)GCHandle.FromIntPtr(entries).Target!)[Native.Text(key)] =
                Encoding.UTF8.GetString(value, (int)length);

        var entries = new Dictionary<string, string>();
        GCHandle pinned = GCHandle.Alloc(entries);
        try
        {
            Native.Check(Native.bp_model_list_metadata(model, &Add, GCHandle.ToIntPtr(pinned)));
        }
        finally
        {
            pinned.Free();
        }
        return entries;
    }

    private static ImmutableArray<Port> ListPorts(PortLister list, Handle model)
    {
        Native.Check(list(model, null, sizeof(Native.Port), 0, out int count));
        var ports = new Native.Port[count];
        fixed (Native.Port* first = ports) Native.Check(list(model, first, sizeof(Native.Port), count, out _));
        if (ports.Any(port => port.Flags != 0))
        {
            throw new BackplaneException(Status.Unsupported,
                "the model takes or gives a sequence or an optional; run it from C, C++ or Python");
        }
        return [.. ports.Select(port => new Port(
            Native.Text(port.Name), port.Type.Element,
            port.Type.Rank < 0 ? null : ImmutableArray.Create<long>(port.Type.Shape[..port.Type.Rank])))];
    }
}
