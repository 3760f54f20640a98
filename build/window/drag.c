// A window from which one file can be dragged, as from a file manager.
//
//   drag PATH

#include <gtk/gtk.h>

static void give(GtkWidget *source, GdkDragContext *drag, GtkSelectionData *data, guint info, guint time, gpointer uri) {
    gtk_selection_data_set_uris(data, (gchar *[]){uri, NULL});
}

int main(int argc, char **argv) {
    gtk_init(&argc, &argv);
    GtkWidget *window = gtk_window_new(GTK_WINDOW_TOPLEVEL), *source = gtk_button_new_with_label("Drag me");
    gtk_window_set_title(GTK_WINDOW(window), "Drag source");
    gtk_window_move(GTK_WINDOW(window), 20, 300);
    gtk_container_add(GTK_CONTAINER(window), source);
    gtk_drag_source_set(source, GDK_BUTTON1_MASK, NULL, 0, GDK_ACTION_COPY);
    gtk_drag_source_add_uri_targets(source);
    g_signal_connect(source, "drag-data-get", G_CALLBACK(give), g_filename_to_uri(argv[1], NULL, NULL));
    g_signal_connect(source, "drag-end", G_CALLBACK(gtk_main_quit), NULL);
    gtk_widget_show_all(window);
    gtk_main();
}
