import type { ComponentChildren } from "preact";
import type { Cell, Layout, Section, Table } from "../bridge";
import { Notice } from "../controls/Notice";

/** Draws a report, a comparison or an outcome. The children stand under its title. */
export function Sheet({ layout, children }: { layout: Layout; children?: ComponentChildren }) {
  return (
    <>
      <header>
        <h2>{layout.title}</h2>
        <p class="hint">{layout.subtitle}</p>
      </header>
      {children}
      {layout.warnings.map((warning) => (
        <Notice key={warning} failure message={warning} />
      ))}
      {layout.sections.map((section) =>
        section.folded ? (
          <details key={section.title}>
            <summary>{section.title}</summary>
            <Contents {...section} />
          </details>
        ) : (
          <section key={section.title} aria-label={section.title}>
            <h3>{section.title}</h3>
            <Contents {...section} />
          </section>
        ),
      )}
    </>
  );
}

function Contents({ title, plots, tables, notes }: Section) {
  return (
    <div class="contents">
      {plots.map((plot, at) => (
        <figure key={at}>
          <figcaption>{plot.title}</figcaption>
          {/* The only markup in a layout. Package report draws it, and escapes its text. */}
          <div dangerouslySetInnerHTML={{ __html: plot.svg }} />
        </figure>
      ))}
      {tables.map((table, at) => (
        <Figures key={at} table={table} name={table.title || title} />
      ))}
      {notes.map((note) => (
        <p key={note}>{note}</p>
      ))}
    </div>
  );
}

/** A table that is too wide scrolls, by the arrow keys too. */
function Figures({ table: { title, head, rows }, name }: { table: Table; name: string }) {
  return (
    <figure>
      {title && <figcaption>{title}</figcaption>}
      <div class="cells" role="group" aria-label={name} tabIndex={0}>
        <table class={head.length > 0 ? undefined : "pairs"}>
          {head.length > 0 && (
            <thead>
              <tr>
                {head.map((label, at) => (
                  <th key={at} scope="col" class={rows[0]?.[at]?.numeric ? "numeric" : undefined}>
                    {label}
                  </th>
                ))}
              </tr>
            </thead>
          )}
          <tbody>
            {rows.map((row, at) => (
              <tr key={at}>
                {row.map((cell, column) => (
                  <Datum key={column} cell={cell} heading={column === 0} />
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </figure>
  );
}

function Datum({ cell: { text, detail, tone, numeric }, heading }: { cell: Cell; heading: boolean }) {
  const Tag = heading ? "th" : "td";
  return (
    <Tag scope={heading ? "row" : undefined} class={numeric ? "numeric" : undefined} data-tone={tone}>
      {text}
      {detail && <small>{detail}</small>}
    </Tag>
  );
}
