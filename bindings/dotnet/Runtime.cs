namespace Backplane;

public sealed record RuntimeOptions
{
    /// <summary>Directories or plugin files. By default BACKPLANE_PLUGIN_PATH, else the package's.</summary>
    public IReadOnlyList<string> PluginPaths { get; init; } = [];

    /// <summary>Further places that hold vendor libraries, such as cuDNN.</summary>
    public IReadOnlyList<string> LibraryPaths { get; init; } = [];

    /// <summary>By default BACKPLANE_THREADS, else the cores that the process may use.</summary>
    public int Threads { get; init; }

    /// <summary>Load plugins without trying them in a helper process first.</summary>
    public bool SkipTrials { get; init; }
}

/// <summary>Finds, vets and loads plugins, and owns the thread pool.</summary>
public sealed unsafe class Runtime : IDisposable
{
    private readonly Handle handle;

    public Runtime(RuntimeOptions? options = null)
    {
        options ??= new();
        ArgumentOutOfRangeException.ThrowIfNegative(options.Threads);
        using var strings = new NativeStrings();
        var plain = new Native.RuntimeOptions
        {
            Size = (uint)sizeof(Native.RuntimeOptions),
            Flags = options.SkipTrials ? 1u : 0,
            PluginPaths = strings.Add(options.PluginPaths),
            PluginPathCount = options.PluginPaths.Count,
            LibraryPaths = strings.Add(options.LibraryPaths),
            LibraryPathCount = options.LibraryPaths.Count,
            Threads = (uint)options.Threads,
        };
        Native.Check(Native.bp_runtime_create(plain, out handle));
    }

    /// <summary>The machine and each plugin's verdict, as the JSON of `backplane doctor --json`.</summary>
    public string Doctor()
    {
        Native.Check(Native.bp_report_create(handle, null, null, out Handle report));
        using (report) return Native.Text(GetAll, report);

        static Status GetAll(Handle report, byte* text, nuint capacity, out nuint length) =>
            Native.bp_report_get(report, "", text, capacity, out length);
    }

    /// <summary>The usable devices that match the request, best first.</summary>
    public IReadOnlyList<DeviceInfo> Devices(string request = "auto")
    {
        for (int capacity = 8; ;)
        {
            var found = new Native.DeviceInfo[capacity];
            fixed (Native.DeviceInfo* first = found)
            {
                Native.Check(Native.bp_device_list(
                    handle, Native.WithoutNul(request), first, sizeof(Native.DeviceInfo), capacity, out capacity));
            }
            if (capacity <= found.Length) return Array.ConvertAll(found[..capacity], DeviceInfo.From);
        }
    }

    /// <summary>
    /// Opens "auto", "cpu", "cuda" or a plugin, with an optional ":index". By default BACKPLANE_DEVICE, else "auto".
    /// </summary>
    public Device Open(string? request = null, DeviceOptions? options = null)
    {
        options ??= new();
        ArgumentOutOfRangeException.ThrowIfNegative(options.MemoryLimit);
        ArgumentOutOfRangeException.ThrowIfLessThan(options.Deadline, TimeSpan.Zero);
        var plain = new Native.DeviceOptions
        {
            Size = (uint)sizeof(Native.DeviceOptions),
            Flags = (options.Tune ? 1u : 0) | (options.Isolated ? 2u : 0),
            MemoryLimit = (ulong)options.MemoryLimit,
            DeadlineMs = (ulong)Math.Ceiling(options.Deadline.TotalMilliseconds),
        };
        Native.Check(Native.bp_device_open(handle, Native.WithoutNul(request), plain, out Handle device));
        return new Device(device);
    }

    /// <summary>Ends all that was made from this runtime, and unloads its plugins. Results stay.</summary>
    public void Shutdown() => Native.Check(Native.bp_runtime_shutdown(handle));

    /// <summary>Gives up this reference. The runtime lasts as long as its devices and sessions.</summary>
    public void Dispose() => handle.Dispose();
}
