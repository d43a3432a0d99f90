// Requires each step of each file to be exactly one Oracle statement.
const { readFileSync } = require('node:fs');
const { antlr4tsSQL, SQLDialect } = require('antlr4ts-sql');

const grammar = new antlr4tsSQL(SQLDialect.PLSQL);

function faults(sql) {
  const found = [];
  const listeners = [{ syntaxError: (_parser, _token, line, column, message) => found.push(`${line}:${column} ${message.slice(0, 80)}`) }];
  // Unlike Oracle, the grammar reserves SEQ, and takes no string as a session's setting.
  const text = sql.replace(/(?<!")\bSEQ\b/g, '"SEQ"').replace(/^(ALTER SESSION SET \w+ = )'[^']*'/, '$1X').replace(/;?\s*$/, ';');
  const script = grammar.getParser(grammar.getTokens(text, listeners), listeners).sql_script();
  if (script.unit_statement().length !== 1 || script.sql_plus_command().length > 0) found.push('not exactly one statement');
  // The grammar accepts this, and Oracle does not.
  if (/FETCH FIRST.*FOR UPDATE/s.test(sql)) found.push('FETCH FIRST with FOR UPDATE');
  return found;
}

const steps = process.argv.slice(2).flatMap((file) => readFileSync(file, 'utf8').split('\n/\n')).filter((step) => step.trim());
const dynamic = steps.flatMap((step) => [...step.matchAll(/EXECUTE IMMEDIATE '((?:[^']|'')*)'/g)]);
const statements = new Set([...steps, ...dynamic.map(([, quoted]) => quoted.replaceAll("''", "'"))]);
for (const sql of statements) {
  for (const fault of faults(sql).slice(0, 1)) {
    console.error(`${fault}\n${sql}\n`);
    process.exitCode = 1;
  }
}
if (!process.exitCode) console.log(`Oracle: ${statements.size} statements parse`);
