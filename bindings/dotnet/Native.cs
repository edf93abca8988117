using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

[assembly: DisableRuntimeMarshalling]

namespace Backplane;

/// <summary>Any handle of the C API. They may be released in any order, on any thread.</summary>
internal sealed class Handle() : SafeHandle(0, ownsHandle: true)
{
    private long pressure;

    /// <summary>Adopts a handle that keeps <paramref name="bytes"/> of native memory.</summary>
    public Handle(nint value, long bytes) : this()
    {
        SetHandle(value);
        if (bytes > 0) GC.AddMemoryPressure(pressure = bytes);
    }

    public override bool IsInvalid => handle == 0;

    protected override bool ReleaseHandle()
    {
        if (pressure > 0) GC.RemoveMemoryPressure(pressure);
        return Native.bp_release(handle) == Status.Ok;
    }
}

/// <summary>UTF-8 copies of strings, for the length of one call.</summary>
internal sealed unsafe class NativeStrings : IDisposable
{
    private readonly List<nint> blocks = [];

    public byte* Add(string? text)
    {
        blocks.Add(Marshal.StringToCoTaskMemUTF8(Native.WithoutNul(text)));
        return (byte*)blocks[^1];
    }

    public byte** Add(IReadOnlyList<string> texts)
    {
        var pointers = (byte**)Marshal.AllocCoTaskMem(checked(texts.Count * sizeof(nint)));
        blocks.Add((nint)pointers);
        for (int i = 0; i < texts.Count; i++) pointers[i] = Add(texts[i]);
        return pointers;
    }

    public void Dispose() => blocks.ForEach(Marshal.FreeCoTaskMem);
}

/// <summary>The C API, under its own names. No pointer is used after its call returns.</summary>
internal static unsafe partial class Native
{
    private const string Core = "libbackplane.so.1";
    private const string Nn = "libbackplane_nn.so.1";

    static Native()
    {
        if (!OperatingSystem.IsWindows()) return;
        NativeLibrary.SetDllImportResolver(typeof(Native).Assembly, (name, assembly, _) =>
            NativeLibrary.Load(name.Replace(".so.1", ".dll"), assembly, DllImportSearchPath.AssemblyDirectory));
    }

    public const int MaxRank = 8;

    [InlineArray(MaxRank)]
    public struct PerAxis<T>
    {
        private T first;
    }

#pragma warning disable CS0649 // Native code fills some fields, and others are left at zero.
    public struct RuntimeOptions
    {
        public uint Size, Flags;
        public byte** PluginPaths;
        public int PluginPathCount, LibraryPathCount;
        public byte** LibraryPaths;
        public uint Threads, TrialTimeoutMs;
        public nint Log, LogUser;
        public uint LogLevel, Reserved;
    }

    public struct DeviceOptions
    {
        public uint Size, Flags;
        public ulong MemoryLimit;
        public byte* CacheDirectory;
        public ulong DeadlineMs;
    }

    public struct DeviceInfo
    {
        public uint Size, Index, Features, Threads;
        public long Memory;
        public fixed byte Id[80], Plugin[64], Family[64], Name[128];
    }

    public struct TensorType
    {
        public ElementType Element;
        public int Rank;
        public PerAxis<long> Shape;
    }

    public struct Port
    {
        public byte* Name;
        public TensorType Type;
        public PerAxis<nint> Symbols;
        public uint Flags, Reserved;
    }

    public struct SessionOptions
    {
        public uint Size, Flags;
        public Precision Precision;
        public uint PlanLimit;
    }

    public struct GeneratorOptions
    {
        public uint Size, Flags;
        public Precision Precision;
        public uint MaxContext;
    }

    public struct Sampling
    {
        public uint Size;
        public float Temperature;
        public uint TopK;
        public float TopP;
        public ulong Seed;
    }

    public struct GeneratorInfo
    {
        public uint Size;
        public int Rows;
        public long Vocabulary, Capacity, ComputedTokens;
    }

    public struct Argument
    {
        public byte* Name;
        public TensorType Type;
        public void* Data;
        public long Bytes;
        public ulong Buffer, Offset;
    }

    public struct RunOptions
    {
        public uint Size, Flags;
        public byte** OutputNames;
        public int OutputNameCount, Reserved;
        public nint Stream;
    }

    public struct Result
    {
        public TensorType Type;
        public nint Owner;
        public void* Data;
    }
#pragma warning restore CS0649

    public delegate Status TextGetter(Handle handle, byte* text, nuint capacity, out nuint length);

    public static void Check(Status status)
    {
        if (status != Status.Ok) throw new BackplaneException(status, Text(bp_last_error()));
    }

    public static string Text(byte* text) => Marshal.PtrToStringUTF8((nint)text) ?? "";

    public static string Text(TextGetter get, Handle handle)
    {
        for (var bytes = new byte[4096]; ;)
        {
            fixed (byte* text = bytes)
            {
                Check(get(handle, text, (nuint)bytes.Length, out nuint length));
                if (length < (nuint)bytes.Length) return Text(text);
                bytes = new byte[length + 1];
            }
        }
    }

    public static string? WithoutNul(string? text) =>
        text?.Contains('\0') == true ? throw new ArgumentException("A name or path has a NUL in it.") : text;

    [LibraryImport(Core)]
    public static partial Status bp_release(nint handle);

    [LibraryImport(Core)]
    private static partial byte* bp_last_error();

    [LibraryImport(Core)]
    public static partial Status bp_runtime_create(in RuntimeOptions options, out Handle runtime);

    [LibraryImport(Core)]
    public static partial Status bp_runtime_shutdown(Handle runtime);

    [LibraryImport(Core)]
    public static partial Status bp_report_create(Handle runtime, byte* request, byte* machine, out Handle report);

    [LibraryImport(Core, StringMarshalling = StringMarshalling.Utf8)]
    public static partial Status bp_report_get(
        Handle report, string pointer, byte* text, nuint capacity, out nuint length);

    [LibraryImport(Core, StringMarshalling = StringMarshalling.Utf8)]
    public static partial Status bp_device_list(
        Handle runtime, string? request, DeviceInfo* devices, int stride, int capacity, out int count);

    [LibraryImport(Core, StringMarshalling = StringMarshalling.Utf8)]
    public static partial Status bp_device_open(
        Handle runtime, string? request, in DeviceOptions options, out Handle device);

    [LibraryImport(Core)]
    public static partial Status bp_device_get_info(Handle device, DeviceInfo* info);

    [LibraryImport(Core)]
    public static partial Status bp_device_get_passed_over(
        Handle device, byte* text, nuint capacity, out nuint length);

    [LibraryImport(Nn, StringMarshalling = StringMarshalling.Utf8)]
    public static partial Status bp_model_load(string? path, out Handle model);

    [LibraryImport(Nn)]
    public static partial Status bp_model_parse(ReadOnlySpan<byte> data, long bytes, out Handle model);

    [LibraryImport(Nn)]
    public static partial Status bp_model_list_inputs(
        Handle model, Port* ports, int stride, int capacity, out int count);

    [LibraryImport(Nn)]
    public static partial Status bp_model_list_outputs(
        Handle model, Port* ports, int stride, int capacity, out int count);

    [LibraryImport(Nn)]
    public static partial Status bp_model_list_metadata(
        Handle model, delegate* unmanaged<nint, byte*, byte*, nuint, void> report, nint user);

    [LibraryImport(Nn)]
    public static partial Status bp_model_get_property(
        Handle model, ModelProperty property, byte* text, nuint capacity, out nuint length);

    [LibraryImport(Nn)]
    public static partial Status bp_session_create(
        Handle device, Handle model, in SessionOptions options, out Handle session);

    [LibraryImport(Nn)]
    public static partial Status bp_session_run(
        Handle session, Argument* arguments, int argumentCount, in RunOptions options, Result* results,
        int resultCount);

    [LibraryImport(Nn)]
    public static partial Status bp_session_preload(Handle session);

    [LibraryImport(Nn)]
    public static partial Status bp_session_cancel(Handle session);

    [LibraryImport(Nn)]
    public static partial Status bp_session_trim(Handle session);

    [LibraryImport(Nn)]
    public static partial Status bp_generator_create(
        Handle device, Handle model, in GeneratorOptions options, out Handle generator);

    [LibraryImport(Nn)]
    public static partial Status bp_generator_reset(
        Handle generator, int rows, Argument* arguments, int argumentCount);

    [LibraryImport(Nn)]
    public static partial Status bp_generator_set_tokens(
        Handle generator, int row, ReadOnlySpan<long> tokens, long count);

    [LibraryImport(Nn)]
    public static partial Status bp_generator_next(
        Handle generator, in Sampling sampling, ReadOnlySpan<byte> wanted, Span<long> tokens, int rows);

    [LibraryImport(Nn)]
    public static partial Status bp_generator_get_logits(
        Handle generator, byte* wanted, Span<float> logits, long count);

    [LibraryImport(Nn)]
    public static partial Status bp_generator_get_info(Handle generator, ref GeneratorInfo info);

    [LibraryImport(Nn)]
    public static partial Status bp_generator_cancel(Handle generator);

    [LibraryImport(Nn)]
    public static partial Status bp_generator_trim(Handle generator);
}
