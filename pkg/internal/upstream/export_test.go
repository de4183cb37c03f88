package upstream

// Stock and Build give the benchmark what it needs to run stock's own repair method.
type Stock = stock

var Build = build
