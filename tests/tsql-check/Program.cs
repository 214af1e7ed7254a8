// Parses the statements in mssql-sim's log with the parser of Microsoft's own tools.
// Usage: TsqlCheck LOG APP, where APP is the start of the client's application name.

using System.Text.Json;
using Microsoft.SqlServer.TransactSql.ScriptDom;

var parser = new TSql150Parser(initialQuotedIdentifiers: true);

IList<ParseError> Errors(string sql)
{
    parser.Parse(new StringReader(sql), out var errors);
    return errors;
}

if (Errors("SELECT * FROM t ORDER BY a LIMIT 1").Count == 0)
{
    Console.Error.WriteLine("The parser accepted LIMIT, so its verdicts mean nothing.");
    return 1;
}

var (log, app) = (args[0], args[1]);
var options = new JsonSerializerOptions(JsonSerializerDefaults.Web);
var statements = File.ReadLines(log)
    .Select(line => JsonSerializer.Deserialize<Statement>(line, options)!)
    .Where(statement => statement.App.StartsWith(app, StringComparison.OrdinalIgnoreCase))
    .Distinct()
    .ToList();

var refused = 0;
foreach (var statement in statements)
{
    var errors = Errors(statement.Sql).ToList();
    if (!string.IsNullOrWhiteSpace(statement.Params))
    {
        // sp_executesql declares its parameters as a procedure does.
        errors.AddRange(Errors($"CREATE PROCEDURE p {statement.Params} AS RETURN"));
    }
    foreach (var error in errors)
    {
        Console.Error.WriteLine($"line {error.Line}, column {error.Column}: {error.Message}");
    }
    if (errors.Count > 0)
    {
        Console.Error.WriteLine($"{statement.Params}\n{statement.Sql}\n");
        refused++;
    }
}

Console.WriteLine($"{statements.Count} distinct statements from '{app}' in {log}: {refused} refused");
return statements.Count > 0 && refused == 0 ? 0 : 1;

record Statement(string App, string Sql, string? Params);
